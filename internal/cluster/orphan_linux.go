package cluster

import "syscall"

// endWithParent asks for an immediate shutdown if the parent dies without cleaning up.
func endWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGQUIT }
