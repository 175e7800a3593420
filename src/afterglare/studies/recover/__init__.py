"""`recover`: can an adapter rescue an episode while the patch is still there, and how late?"""
