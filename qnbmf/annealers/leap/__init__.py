"""D-Wave's service, Leap, and its chips, as the annealers need them. Nothing here imports Ocean until it is called."""
