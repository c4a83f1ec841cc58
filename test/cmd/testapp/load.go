package main

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// paced calls step with 1 to count, perSecond times a second, or at full speed if that is 0.
func paced(count, perSecond int, step func(int)) {
	start := time.Now()
	for i := range count {
		if perSecond > 0 {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		}
		step(i + 1)
	}
}

func printLines(count, perSecond int) {
	paced(count, perSecond, func(i int) { fmt.Println("line", i) })
}

func grow(mebibytes, perSecond int) {
	paced(mebibytes, perSecond, func(int) { check(touch(1, 1<<20, os.Getpagesize(), 0)) })
}

// mapHugepages returns "mapped", or the name of the errno.
func mapHugepages(kibibytes, count int) string {
	size := kibibytes << 10
	err := touch(count, size, size, unix.MAP_HUGETLB|bits.TrailingZeros(uint(size))<<unix.MAP_HUGE_SHIFT)
	if errno, failed := errors.AsType[unix.Errno](err); failed {
		return unix.ErrnoName(errno)
	}
	return "mapped"
}

func touch(count, size, pageSize, flags int) error {
	memory, err := unix.Mmap(-1, 0, count*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|flags)
	for i := 0; i < len(memory); i += pageSize {
		memory[i] = 1
	}
	return err
}

func burn(threads int) {
	runtime.GOMAXPROCS(threads + 1) // Go would fit itself to the CPU limit that is under test.
	for range threads {
		go func() {
			for { //nolint:staticcheck // Spinning is the point.
			}
		}()
	}
}
