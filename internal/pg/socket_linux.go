package pg

import (
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// userTimeoutMillis bounds how long sent data may go unacknowledged, a state in
// which the kernel sends no keepalives. It also runs while a live server reads
// nothing, so it is long enough for an ordinary lock wait.
const userTimeoutMillis = 60_000

func setUserTimeout(network, _ string, socket syscall.RawConn) error {
	if !strings.HasPrefix(network, "tcp") {
		return nil
	}
	return socket.Control(func(fd uintptr) {
		// Some sandboxed kernels lack the option; keepalives still work there.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, userTimeoutMillis)
	})
}
