package testserver

import (
	"os/exec"
	"syscall"
)

// maxRSSUnit is the unit of Rusage.Maxrss, in bytes.
const maxRSSUnit = 1024

// startTied starts cmd so that it is sent sig when the calling thread ends. A change of user clears that request,
// but Go makes it after switching to SysProcAttr.Credential.
func startTied(cmd *exec.Cmd, sig syscall.Signal) (wait func() error, err error) {
	cmd.SysProcAttr.Pdeathsig = sig
	return cmd.Wait, cmd.Start()
}
