package deploy

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/ops/local"
)

const hostsDir = "hosts"

// HostDir is the directory to copy to a host.
func HostDir(out, host string) string { return filepath.Join(out, hostsDir, host) }

// Describe says in a sentence what a layout costs and survives.
func Describe(l ids.Layout) string {
	return fmt.Sprintf("Data takes %.3g times its size, and survives the loss of any %d of the DataNodes.", float64(l.Shards())/float64(l.Data), l.Parity)
}

//go:embed steadfs.toml.tmpl
var configTemplate string

func quote(v any) string { return strconv.Quote(fmt.Sprint(v)) }

func list(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// Write fills out, which must be new or empty, for p and its Config. If it
// fails, out is left empty.
func (p Plan) Write(out string, cfg *config.Config) error {
	if err := disk.MakeDir(disk.OS{}, out); err != nil {
		return err
	}
	lock, err := disk.OS{}.Lock(out)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	names, err := disk.OS{}.List(out)
	if err != nil {
		return fmt.Errorf("%w: name a new directory with --out", err)
	}
	if len(names) > 0 {
		return fmt.Errorf("%s is not empty (it holds %q), and init replaces nothing: name a new directory with --out", out, names[0])
	}
	if err = p.fill(out, cfg); err != nil {
		for _, name := range []string{local.ConfigFile, credentials.AuthorityDir, credentials.BundleDir, hostsDir} {
			err = errors.Join(err, os.RemoveAll(filepath.Join(out, name)))
		}
	}
	return err
}

func render(cfg *config.Config) ([]byte, error) {
	var text bytes.Buffer
	functions := template.FuncMap{"quote": quote, "list": list, "describe": Describe}
	err := template.Must(template.New("").Funcs(functions).Parse(configTemplate)).Execute(&text, cfg)
	return text.Bytes(), err
}

func (p Plan) fill(out string, cfg *config.Config) error {
	text, err := render(cfg)
	if err != nil {
		return err
	}
	authority, err := credentials.NewAuthority(filepath.Join(out, credentials.AuthorityDir), cfg.Cluster)
	if err != nil {
		return err
	}
	equip := func(dir string, id credentials.Identity) error {
		if _, err := authority.Issue(filepath.Join(dir, credentials.BundleDir), id, credentials.Validity); err != nil {
			return err
		}
		return disk.ReplaceFile(disk.OS{}, filepath.Join(dir, local.ConfigFile), text)
	}
	if err := equip(out, credentials.Identity{Name: adminName, Role: credentials.Admin}); err != nil {
		return err
	}
	if _, err := config.Load(filepath.Join(out, local.ConfigFile)); err != nil {
		return err
	}
	for i, host := range slices.Concat(p.Servers, p.Clients) {
		if err := equip(HostDir(out, host), p.identity(i)); err != nil {
			return err
		}
	}
	return nil
}
