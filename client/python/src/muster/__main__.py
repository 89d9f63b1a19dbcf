from muster._programs import muster

muster()
