package testserver

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

const workerEnv = "TAGLOCK_WORKER"

// RunWorkers belongs first in TestMain. In a child started by StartWorker it
// runs the named function and exits; otherwise it returns at once.
func RunWorkers(workers map[string]func(args []string) error) {
	encoded, isWorker := os.LookupEnv(workerEnv)
	if !isWorker {
		return
	}
	var call []string
	err := json.Unmarshal([]byte(encoded), &call)
	if err == nil {
		if run := workers[call[0]]; run != nil {
			err = run(call[1:])
		} else {
			err = fmt.Errorf("no worker named %q", call[0])
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Worker is a copy of the test binary that runs one function of RunWorkers.
type Worker struct {
	// Stdin is the worker's standard input.
	Stdin io.WriteCloser
	// Stdout is its standard output. A worker that prints much blocks until it is read.
	Stdout *bufio.Reader

	t     testing.TB
	child *child
	pipe  *os.File
}

// StartWorker starts a worker, which is killed when the test ends. What it
// writes to standard error goes to the test's log.
func StartWorker(t testing.TB, name string, args ...string) *Worker {
	t.Helper()
	if os.Getenv(workerEnv) != "" {
		t.Fatal("a worker is running tests: call testserver.RunWorkers first in TestMain")
	}
	self, err := os.Executable()
	must(t, err)
	call, err := json.Marshal(append([]string{name}, args...))
	must(t, err)
	cmd := exec.Command(self)
	// By default the race detector sleeps for a second at exit.
	cmd.Env = append(os.Environ(), workerEnv+"="+string(call), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	stdin, err := cmd.StdinPipe()
	must(t, err)
	// Not StdoutPipe, which loses unread output when the worker exits.
	stdout, childEnd, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { _ = stdout.Close() })
	cmd.Stdout, cmd.Stderr = childEnd, t.Output()
	c, err := spawn(cmd)
	_ = childEnd.Close()
	must(t, err)
	t.Cleanup(c.kill)
	return &Worker{Stdin: stdin, Stdout: bufio.NewReader(stdout), t: t, child: c, pipe: stdout}
}

// Line returns the next line that the worker prints, or fails the test.
func (w *Worker) Line() string {
	w.t.Helper()
	_ = w.pipe.SetReadDeadline(time.Now().Add(patience)) // Windows pipes have no deadlines
	line, err := w.Stdout.ReadString('\n')
	_ = w.pipe.SetReadDeadline(time.Time{})
	must(w.t, err)
	return strings.TrimSuffix(line, "\n")
}

// Send writes a line to the worker's standard input.
func (w *Worker) Send(line string) {
	w.t.Helper()
	_, err := fmt.Fprintln(w.Stdin, line)
	must(w.t, err)
}

// Wait waits for the worker to exit, and returns an error unless it succeeded.
func (w *Worker) Wait() error {
	<-w.child.exited
	return w.child.err
}

// Kill ends the worker as a crash would, and waits until it is gone.
func (w *Worker) Kill() { w.child.kill() }

// Pause freezes the worker with SIGSTOP. Where there is no such signal, it
// skips the test.
func (w *Worker) Pause() { pause(w.t, w.child.cmd.Process) }

// Resume undoes Pause.
func (w *Worker) Resume() { resume(w.child.cmd.Process) }
