"""`persist`: does the damage outlast the attack?"""
