// Package rawio makes system calls on non-blocking sockets without telling Go's scheduler.
//
// Such a call cannot block. Announcing it would wake the runtime's monitor thread, which hands the caller's
// work to another thread whenever a call takes 20 µs, as a write to a busy loopback socket does.
package rawio

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Transfer makes the call unix.SYS_READ or unix.SYS_WRITE, with a p that is not empty.
// It gives 0 and EAGAIN rather than wait.
func Transfer(call, fd uintptr, p []byte) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
		if errno == 0 {
			return int(n), 0
		}
		if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// Poll returns how many events an epoll instance has ready, without waiting.
func Poll(epoll int, events []unix.EpollEvent) (count int, ok bool) {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return 0, false
	}
	return int(n), true
}

// Doze keeps the thread asleep for about 60 µs, most of which is the kernel's slack. Go's timers would take a millisecond.
func Doze() {
	length := unix.NsecToTimespec(int64(10 * time.Microsecond))
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&length)), 0, 0)
}

// Wrap returns a socket whose Read and Write use Transfer, and wait in Go's poller as before.
func Wrap(socket net.Conn) net.Conn {
	source, ok := socket.(syscall.Conn)
	if !ok {
		return socket
	}
	raw, err := source.SyscallConn()
	if err != nil {
		return socket
	}
	c := &conn{Conn: socket, raw: raw}
	c.in.init("read", unix.SYS_READ, raw.Read)
	c.out.init("write", unix.SYS_WRITE, raw.Write)
	return c
}

type conn struct {
	net.Conn
	raw     syscall.RawConn
	in, out direction
}

// Rest sleeps without being disturbed by what arrives on a wrapped socket meanwhile.
// Go's poller otherwise wakes a thread for every packet, whether or not anyone is reading.
func Rest(socket net.Conn, d time.Duration) {
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	if c, ok := socket.(*conn); ok && d > 0 {
		c.wakeAt(64 << 10)
		defer c.wakeAt(1)
	}
	time.Sleep(d)
}

func (c *conn) wakeAt(bytes int) {
	_ = c.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, bytes) })
}

// direction is one half of a socket. Its call's state lives here, so that a call allocates nothing.
type direction struct {
	name string
	wait func(try func(fd uintptr) bool) error
	try  func(fd uintptr) bool

	mu    sync.Mutex
	p     []byte
	n     int
	errno unix.Errno
}

func (d *direction) init(name string, call uintptr, wait func(func(uintptr) bool) error) {
	d.name, d.wait = name, wait
	d.try = func(fd uintptr) bool {
		d.n, d.errno = Transfer(call, fd, d.p)
		return d.errno != unix.EAGAIN
	}
}

// transfer needs mu held.
func (d *direction) transfer(p []byte) (int, error) {
	d.p = p
	err := d.wait(d.try)
	d.p = nil
	switch {
	case err != nil:
		return 0, err
	case d.errno != 0:
		return 0, &net.OpError{Op: d.name, Err: os.NewSyscallError(d.name, d.errno)}
	}
	return d.n, nil
}

func (c *conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	n, err := c.in.transfer(p)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (c *conn) Write(p []byte) (written int, err error) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	for written < len(p) && err == nil {
		var n int
		n, err = c.out.transfer(p[written:])
		written += n
	}
	return written, err
}
