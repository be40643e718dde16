/* Prints model_info, having included the header twice. */
#include "model.h"
#include "model.h"
#include <stdio.h>

int main(void) { return fputs(model_info(), stdout) < 0; }
