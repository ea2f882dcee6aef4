"""What people do to a workspace. The management API, the console and the command line all call these functions.

Each takes the Actor first and checks its role, so that no caller can forget to. All of them block.
"""
