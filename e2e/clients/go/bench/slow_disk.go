package main

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// serveSlowDisk shows the folder source at target, where a sync takes at least delay. A loop
// device on a file there is a disk whose every flush takes that long.
func serveSlowDisk(source, target string, delay time.Duration) {
	root := &slowNode{must(fs.NewLoopbackRoot(source)).(*fs.LoopbackNode), delay}
	options := &fs.Options{MountOptions: fuse.MountOptions{DirectMount: true}}
	server := must(fs.Mount(target, root, options))
	fmt.Println("mounted")
	server.Wait()
}

type slowNode struct {
	*fs.LoopbackNode
	delay time.Duration
}

func (n *slowNode) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	return &slowNode{child.(*fs.LoopbackNode), n.delay}
}

func (n *slowNode) Fsync(_ context.Context, file fs.FileHandle, _ uint32) syscall.Errno {
	due := time.Now().Add(n.delay)
	descriptor, _ := file.(fs.FilePassthroughFder).PassthroughFd()
	err := syscall.Fdatasync(descriptor)
	// Go's own timers are good to a millisecond only.
	for left := time.Until(due); left > 0; left = time.Until(due) {
		pause := syscall.NsecToTimespec(left.Nanoseconds())
		_ = syscall.Nanosleep(&pause, nil)
	}
	return fs.ToErrno(err)
}
