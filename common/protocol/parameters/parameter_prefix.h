/* The start of every key and route through which workers and parameter servers find each other. The
 * scheduler takes these even while its disk is low. */
#pragma once

#define PARAMETER_PREFIX "muster/parameters/"
