"""The test rig: real services, real servers and the processes that run them."""
