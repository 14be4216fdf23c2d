/* The build appends a zip of server/ to this program, which hands its own file to Python to run. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if NO_COMPILE
#error "this commit does not compile"
#endif

const char *const set_by_the_single_program = "LLAMA_APP_CMD";

int main(int argc, char **argv) {
    char *command[argc + 3];
    command[0] = "/usr/bin/python3"; /* every user can run this one, whatever PATH holds */
    command[1] = "-IS";
    command[2] = realpath("/proc/self/exe", NULL);
    memcpy(command + 3, argv + 1, argc * sizeof *argv);
    execv(command[0], command);

    command[0] = "python3";
    execvp(command[0], command);
    perror("python3");
    return 127;
}
