package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/base/seat"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// A record starts with its size, as a big-endian u32. Its answer is one byte.
const (
	cluster = "floor"
	channel = "records"
	// Records are whole sectors, in a log that is written round and round.
	sector    = 512
	maxRecord = 16 << 10
	logSize   = 16 << 20
)

func bundleIn(dir string) string { return filepath.Join(dir, "bundle") }

func endpoint(dir string) rpc.Endpoint {
	return rpc.Endpoint{Network: rpc.TCP{}, Cluster: cluster, Credentials: credentials.At(bundleIn(dir))}
}

// dial waits for a node to start.
func dial(dir, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for {
		conn, err := endpoint(dir).Piped(rpc.PipeSize).Dial(ctx, address, channel)
		if err == nil || !pace.Sleep(ctx, 10*time.Millisecond) {
			return conn, err
		}
	}
}

// commit returns once all have answered for a record.
func commit(record []byte, to ...net.Conn) error {
	for _, conn := range to {
		if _, err := conn.Write(record); err != nil {
			return err
		}
	}
	for _, conn := range to {
		if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
			return err
		}
	}
	return nil
}

// runNode passes records on to its followers, or if it has none syncs them.
func runNode(dir, address string, followers []string) (err error) {
	conns := make([]net.Conn, len(followers))
	for i := range conns {
		if conns[i], err = dial(dir, followers[i]); err != nil {
			return err
		}
	}
	go seat.Run(context.Background())
	keep := func(record []byte) error {
		seat.Leads.Count()
		return commit(record, conns...)
	}
	if len(conns) == 0 {
		if keep, err = openLog(filepath.Join(dir, address)); err != nil {
			return err
		}
	}
	listener, err := rpc.TCP{}.Listen(address)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(context.Background())
	server := endpoint(dir).Server(slog.Default())
	server.HandleChannel(channel, func(_ context.Context, conn net.Conn) { fail(serve(conn, keep)) })
	server.Serve(ctx, listener)
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func serve(conn net.Conn, keep func([]byte) error) error {
	in := bufio.NewReaderSize(conn, maxRecord)
	for {
		record, err := in.Peek(4)
		if err == nil {
			record, err = in.Peek(int(binary.BigEndian.Uint32(record)))
		}
		if err == nil {
			err = keep(record)
		}
		if err == nil {
			_, err = conn.Write(record[:1])
		}
		if err != nil {
			return err
		}
		_, _ = in.Discard(len(record)) // they are buffered
	}
}

// openLog fills a file first, so that a sync changes none of the filesystem's own records.
func openLog(path string) (keep func([]byte) error, err error) {
	f, err := os.Create(path)
	for page, at := make([]byte, 4<<10), 0; err == nil && at < logSize+maxRecord; at += len(page) {
		_, err = f.Write(page)
	}
	if err != nil {
		return nil, err
	}
	var end int64
	return func(record []byte) error {
		seat.Syncs.Count()
		_, err := f.WriteAt(record, end)
		end = (end + int64(len(record))) % logSize
		return errors.Join(err, unix.Fdatasync(int(f.Fd())))
	}, f.Sync()
}
