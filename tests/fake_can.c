// Preloaded, this turns every CAN socket into a local one, connected to the abstract address in FAKE_CAN.
// So the real SDK and the real guard run against a test's motors, on a kernel with no vcan.
#define _GNU_SOURCE
#include <net/if.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

int socket(int family, int type, int protocol) {
    if (family != AF_CAN) return syscall(SYS_socket, family, type, protocol);
    struct sockaddr_un bus = {AF_UNIX};
    strcpy(bus.sun_path + 1, getenv("FAKE_CAN"));
    int descriptor = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(bus.sun_path + 1);
    return connect(descriptor, (struct sockaddr *)&bus, size) ? -1 : descriptor;
}

int bind(int descriptor, const struct sockaddr *address, socklen_t size) {
    return address->sa_family == AF_CAN ? 0 : syscall(SYS_bind, descriptor, address, size);
}

int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    struct ifreq *interface = va_arg(rest, struct ifreq *);
    va_end(rest);
    if (request != SIOCGIFINDEX) return syscall(SYS_ioctl, descriptor, request, interface);
    interface->ifr_ifindex = 1;
    return 0;
}
