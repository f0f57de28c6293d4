"""Every rule about arguments, once for all devices and callers."""
