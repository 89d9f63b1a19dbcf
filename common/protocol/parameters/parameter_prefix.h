/* The start of every key and route through which workers and parameter servers find each other. The
 * scheduler accepts these even while its disk is low on space. */
#pragma once

#define PARAMETER_PREFIX "muster/parameters/"
