//go:build !linux

package testserver

import (
	"fmt"
	"os/exec"
	"syscall"
)

// maxRSSUnit is the unit of Rusage.Maxrss, in bytes.
const maxRSSUnit = 1

// startTied starts cmd so that it is sent sig when this program ends.
func startTied(cmd *exec.Cmd, sig syscall.Signal) (wait func() error, err error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	cancel, err := afterExit(fmt.Sprintf("kill -%d %d", sig, cmd.Process.Pid))
	if err != nil {
		_ = cmd.Process.Kill()
		return nil, err
	}
	return func() error {
		defer cancel()
		return cmd.Wait()
	}, nil
}
