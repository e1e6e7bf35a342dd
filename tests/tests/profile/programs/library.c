/* A library whose hot function, named by -DHOT, is private and directly follows an exported one. */
#include "spin.h"

OWN_FRAME int exported_neighbour(int number) { return number + 1; }
OWN_FRAME static void HOT(long us) { spin(us); }
OWN_FRAME void entry(long us) { HOT(us); }
