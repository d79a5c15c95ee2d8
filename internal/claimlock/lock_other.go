//go:build !linux && !darwin && !windows

package claimlock

// The other systems have only byte-range locks that belong to a process, which loses them when it closes any
// descriptor of the file.

import (
	"errors"
	"os"
)

func lockByte(*os.File, int64) error             { return errors.ErrUnsupported }
func unlockByte(*os.File, int64) error           { return errors.ErrUnsupported }
func isByteLocked(*os.File, int64) (bool, error) { return false, errors.ErrUnsupported }
func readFileID(*os.File) (uint64, error)        { return 0, errors.ErrUnsupported }
