"""`colour`: does the policy use colour?"""
