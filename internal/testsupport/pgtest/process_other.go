//go:build !linux

package pgtest

import "syscall"

func prepareProcessAttrs(string) (*syscall.SysProcAttr, error) { return nil, nil }
