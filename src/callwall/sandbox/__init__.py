"""`callwall run --sandbox`: a policy's path rules as mounts, with the egress proxy as the only network."""
