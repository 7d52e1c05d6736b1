"""The ALAN network on SimPy. `network` is the interface, and `lifecycle` processes requests."""
