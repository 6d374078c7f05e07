// Package testserver starts real servers on free loopback ports for tests and
// benchmarks, and stops them when the test ends.
//
// A test whose server program is not installed is skipped, or fails if
// TAGLOCK_REQUIRE_SERVERS=1.
package testserver

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// patience bounds every wait. It is long because machines under test are busy.
const patience = 60 * time.Second

// Find returns the path of the first candidate that is installed. A candidate
// is a name on PATH, or a path that may hold glob patterns.
func Find(t testing.TB, candidates ...string) string {
	t.Helper()
	for _, candidate := range candidates {
		matches, _ := filepath.Glob(candidate)
		slices.Reverse(matches) // the highest version first
		for _, name := range append(matches, candidate) {
			if path, err := exec.LookPath(name); err == nil {
				return path
			}
		}
	}
	Missing(t, candidates[0])
	return ""
}

// Missing skips the test for want of the named program, or fails it if
// TAGLOCK_REQUIRE_SERVERS=1.
func Missing(t testing.TB, name string) {
	t.Helper()
	if os.Getenv("TAGLOCK_REQUIRE_SERVERS") == "1" {
		t.Fatalf("%s is not installed: run scripts/test", name)
	}
	t.Skipf("%s is not installed: run scripts/test", name)
}

// Spec describes a server process.
type Spec struct {
	// Program is a path, as Find returns it.
	Program string
	// Ports is how many free ports to pick; at least one is.
	Ports int
	// Unprivileged runs the program as nobody when the test runs as root.
	Unprivileged bool
	// Env is added to the environment.
	Env []string
	// Setup, if set, runs once before the first start, to fill p.Dir.
	Setup func(p *Process)
	// Args gives the arguments, and may write files to p.Dir. It runs again if
	// a port was taken meanwhile, but not for Restart.
	Args func(p *Process) []string
	// Ready is polled until it returns nil. By default it dials Addr.
	Ready func(p *Process) error
	// StopSignal is what Stop sends; by default os.Interrupt.
	StopSignal os.Signal
	// StopAtEnd ends the test with Stop rather than Kill, for a server that has
	// children or shared memory to clean up.
	StopAtEnd bool
}

// Process is a running server. On Linux it dies with the test process.
type Process struct {
	// Dir is the working directory, removed when the test ends.
	Dir string
	// Ports are the loopback ports picked for the server.
	Ports []int

	t    testing.TB
	spec Spec
	args []string

	mu      sync.Mutex
	current *child
}

// Start runs a server and waits until it is ready. Its log is shown if the
// test fails.
func Start(t testing.TB, spec Spec) *Process {
	t.Helper()
	// Not t.TempDir, whose parent another user could not enter.
	dir, err := os.MkdirTemp("", "taglock-")
	must(t, err)
	p := &Process{Dir: dir, t: t, spec: spec}
	t.Cleanup(p.cleanUp)
	if spec.Unprivileged {
		must(t, giveAway(dir))
	}
	if spec.Setup != nil {
		spec.Setup(p)
	}
	for attempt := 1; ; attempt++ {
		p.Ports = make([]int, max(1, spec.Ports))
		for i := range p.Ports {
			p.Ports[i] = FreePort(t)
		}
		p.args = spec.Args(p)
		err := p.launch()
		if err == nil || attempt == 5 || !strings.Contains(p.Log(), "already in use") {
			must(t, err)
			return p
		}
	}
}

// Addr is the host:port of the first port.
func (p *Process) Addr() string { return loopback(p.Ports[0]) }

// PID is the id of the process last started.
func (p *Process) PID() int { return p.child().cmd.Process.Pid }

// Log is what the server has written to standard output and error.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.logPath())
	return string(log)
}

// Run runs another program to its end, in Dir and as the server's user.
func (p *Process) Run(program string, args ...string) {
	p.t.Helper()
	if out, err := p.command(program, args).CombinedOutput(); err != nil {
		p.t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

// Kill ends the server as a crash would, and waits until it is gone.
func (p *Process) Kill() { p.child().kill() }

// Stop asks the server to shut down, and waits until it is gone.
func (p *Process) Stop() {
	c, signal := p.child(), p.spec.StopSignal
	if signal == nil {
		signal = os.Interrupt
	}
	if c.cmd.Process.Signal(signal) == nil {
		resume(c.cmd.Process)
		select {
		case <-c.exited:
		case <-time.After(patience):
		}
	}
	c.kill()
}

// Restart kills the server if it still runs, starts it again on the same ports
// and directory, and waits until it is ready.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	must(p.t, p.launch())
}

// Pause freezes the server with SIGSTOP. Where there is no such signal, it
// skips the test.
func (p *Process) Pause() { pause(p.t, p.child().cmd.Process) }

// Resume undoes Pause.
func (p *Process) Resume() { resume(p.child().cmd.Process) }

func (p *Process) child() *child {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

func (p *Process) logPath() string { return filepath.Join(p.Dir, "output.log") }

func (p *Process) command(program string, args []string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = p.Dir
	cmd.Env = append(cmd.Environ(), p.spec.Env...)
	if p.spec.Unprivileged {
		dropPrivileges(cmd)
	}
	return cmd
}

func (p *Process) launch() error {
	log, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := p.command(p.spec.Program, p.args)
	cmd.Stdout, cmd.Stderr = log, log
	c, err := spawn(cmd)
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.current = c
	p.mu.Unlock()

	ready := p.spec.Ready
	if ready == nil {
		ready = accepts
	}
	if err := poll(c.exited, func() error { return ready(p) }); err != nil {
		c.kill()
		return fmt.Errorf("%s did not become ready (%v): %w", p.spec.Program, cmd.ProcessState, err)
	}
	return nil
}

func (p *Process) cleanUp() {
	if p.child() != nil {
		if p.spec.StopAtEnd {
			p.Stop()
		}
		p.Kill()
		if log := p.Log(); p.t.Failed() {
			p.t.Logf("%s on %s:\n%s", p.spec.Program, p.Addr(), log[max(0, len(log)-4096):])
		}
	}
	_ = os.RemoveAll(p.Dir)
}

func accepts(p *Process) error {
	conn, err := net.Dial("tcp", p.Addr())
	if err != nil {
		return err
	}
	return conn.Close()
}

// child is one run of a program.
type child struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error // of Wait, set before exited is closed
}

func spawn(cmd *exec.Cmd) (*child, error) {
	dieWithParent(cmd)
	c := &child{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux signals the child when the thread that started it ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(c.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			c.err = cmd.Wait()
		}
	}()
	return c, <-started
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	<-c.exited
}

var pickedPorts sync.Map

// FreePort returns a loopback port that is free now and that this process has
// not been given before. It lies below the range for outgoing connections, so
// that none of those takes it while its server restarts.
func FreePort(t testing.TB) int {
	t.Helper()
	for range 1000 {
		port := 12000 + rand.IntN(20000)
		if _, picked := pickedPorts.LoadOrStore(port, true); picked {
			continue
		}
		if canListen(port) {
			return port
		}
	}
	t.Fatal("no free loopback port")
	return 0
}

func canListen(port int) bool {
	listener, err := net.Listen("tcp", loopback(port))
	return err == nil && listener.Close() == nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Await polls check until it returns nil, and fails the test after a minute.
func Await(t testing.TB, check func() error) {
	t.Helper()
	must(t, poll(nil, check))
}

func poll(abort <-chan struct{}, check func() error) error {
	timeout := time.After(patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-abort:
			return err
		case <-timeout:
			return errors.Join(os.ErrDeadlineExceeded, err)
		case <-time.After(pause):
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
