"""cronlock runs one schedule on many servers.

The `cronlock` command is the only public interface. Every module in this package is internal
and may change in any release.
"""

__version__ = "0.3.0"
