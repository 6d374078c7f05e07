//go:build unix

package testserver

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
)

const nobody = 65534

func pause(t testing.TB, p *os.Process) { must(t, p.Signal(syscall.SIGSTOP)) }

func resume(p *os.Process) { _ = p.Signal(syscall.SIGCONT) }

func giveAway(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(dir, nobody, nobody)
}

func dropPrivileges(cmd *exec.Cmd) {
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
}
