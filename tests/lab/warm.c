/* Stands in for Python: it hands its standard streams to the server in warm.py, and gets back a line of shell
   that ends it as the fork there ended. If the server declines or is gone, it becomes the real Python.
   The build defines ADDRESS and PYTHON. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int send_streams(int server) {
    int streams[] = {0, 1, 2};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof streams)] = {0};
    struct iovec text = {".", 1};
    struct msghdr message = {
        .msg_iov = &text, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof streams);
    memcpy(CMSG_DATA(header), streams, sizeof streams);
    return sendmsg(server, &message, MSG_NOSIGNAL) == 1;
}

int main(int argc, char **argv) {
    struct sockaddr_un address = {AF_UNIX, ADDRESS};
    int server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char accepted, *ending = NULL;
    size_t size = 0;
    int needs_its_signals = !strcmp(argv[argc - 1], "keeper");

    if (needs_its_signals || connect(server, (struct sockaddr *)&address, sizeof address) || !send_streams(server) ||
        read(server, &accepted, 1) != 1) {
        argv[0] = PYTHON;
        execv(PYTHON, argv);
    } else if (getdelim(&ending, &size, '\0', fdopen(server, "r")) > 0) {
        execl("/bin/sh", "sh", "-c", ending, NULL);
    }
    return 127;
}
