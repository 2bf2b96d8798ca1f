package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"strings"
	"time"

	"github.com/steadfs/steadfs/client"
)

func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := client.Connect(ctx, os.Getenv("STEADFS_CONFIG"))
	check(err)
	defer func() { check(c.Close()) }()

	f, err := c.Create(ctx, "/greeting.txt")
	check(err)
	_, err = io.WriteString(f, "hello, world\n")
	check(err)
	_, err = f.WriteAt([]byte("H"), 0)
	check(err)
	check(f.Close()) // now it is durable

	f, err = c.Open(ctx, "/greeting.txt")
	check(err)
	defer func() { check(f.Close()) }()
	_, err = io.Copy(os.Stdout, f)
	check(err)
	// Output: Hello, world
}

func ExampleClient_Put() {
	ctx := context.Background()
	c, err := client.Connect(ctx, os.Getenv("STEADFS_CONFIG"))
	check(err)
	defer func() { check(c.Close()) }()

	// Readers see the old file or the whole new one, whatever fails.
	check(c.Put(ctx, "/settings.json", strings.NewReader(`{"workers": 8}`), 0, 0o644))

	err = c.Put(ctx, "/settings.json", strings.NewReader(`{}`), os.O_EXCL, 0o644)
	fmt.Println(err, errors.Is(err, fs.ErrExist))
	// Output: put /settings.json: file exists true
}

func ExampleClient_FS() {
	ctx := context.Background()
	c, err := client.Connect(ctx, os.Getenv("STEADFS_CONFIG"))
	check(err)
	defer func() { check(c.Close()) }()
	check(c.MkdirAll(ctx, "/site/img", 0o755))
	check(c.Put(ctx, "/site/index.html", strings.NewReader("<h1>Hi</h1>"), 0, 0o644))

	check(fs.WalkDir(c.FS(ctx), "site", func(name string, _ fs.DirEntry, err error) error {
		fmt.Println(name)
		return err
	}))
	// Output:
	// site
	// site/img
	// site/index.html
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
