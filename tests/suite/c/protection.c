/* Once the library is loaded, no page of it can be written, so its table of addresses cannot be redirected. */
#include "probe.h"

int main(void) {
    expected(FEW_ROWS);
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    int mappings = 0;
    for (char line[4096]; fgets(line, sizeof line, maps);) {
        if (!strstr(line, "/libmodel.so")) continue;
        CHECK_THAT(strchr(line, ' ')[2] == '-', line);
        mappings++;
    }
    CHECK(mappings >= 4);
}
