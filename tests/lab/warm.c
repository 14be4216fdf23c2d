/* Stands in for Python: it hands its standard streams to the server in warm.py, and ends as the fork there ends.
   If the server declines or is gone, it becomes the real Python. The build defines ADDRESS and PYTHON. */
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static int send_streams(int server) {
    int streams[] = {0, 1, 2};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof streams)] = {0};
    struct iovec text = {".", 1};
    struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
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
    char accepted;
    int status;

    if (connect(server, (struct sockaddr *)&address, sizeof address) || !send_streams(server) ||
        read(server, &accepted, 1) != 1) {
        argv[0] = PYTHON;
        execv(PYTHON, argv);
        return 127;
    }
    if (read(server, &status, sizeof status) != sizeof status)
        return 127;
    if (WIFSIGNALED(status))
        raise(WTERMSIG(status));
    return WIFEXITED(status) ? WEXITSTATUS(status) : 127;
}
