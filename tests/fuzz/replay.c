/* Stands in for libFuzzer: runs a target on each file of the folder that is its argument. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

static void replay(int folder, const char *name)
{
    printf("%s\n", name);
    fflush(stdout);
    struct stat status;
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    REQUIRE(file >= 0 && fstat(file, &status) == 0 && status.st_size > 0);
    uint8_t *bytes = malloc((size_t)status.st_size);
    REQUIRE(bytes && read(file, bytes, (size_t)status.st_size) == status.st_size);
    close(file);
    LLVMFuzzerTestOneInput(bytes, (size_t)status.st_size);
    free(bytes);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    DIR *folder = opendir(argv[1]);
    REQUIRE(folder);
    LLVMFuzzerInitialize(&argc, &argv);
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] != '.') {
            replay(dirfd(folder), entry->d_name);
            count++;
        }
    }
    closedir(folder);
    REQUIRE(count > 0);
    return EXIT_SUCCESS;
}
