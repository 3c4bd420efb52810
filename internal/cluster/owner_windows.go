package cluster

import "syscall"

// An owner is the user that a server runs as: on Windows, always the current one.
type owner struct{}

func findOwner() (owner, error)                { return owner{}, nil }
func (owner) give(string) error                { return nil }
func (owner) attributes() *syscall.SysProcAttr { return nil }
