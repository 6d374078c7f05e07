//go:build !unix

package testserver

import (
	"os"
	"os/exec"
	"testing"
)

func pause(t testing.TB, _ *os.Process) { t.Skip("this system has no SIGSTOP") }

func resume(*os.Process) {}

func giveAway(string) error { return nil }

func dropPrivileges(*exec.Cmd) {}
