"""What both the supervisor and the kernel import: their protocol, and their view of Linux.

It imports neither of them. The gateway imports it too, for its own end of the link.
"""
