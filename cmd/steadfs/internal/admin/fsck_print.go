package admin

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/steadfs/steadfs/client/fsck"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
)

// fsckResult is what fsck --json prints.
type fsckResult struct {
	Status         string     `json:"status"`
	Path           string     `json:"path"`
	Directories    int        `json:"directories"`
	Files          int        `json:"files"`
	Bytes          int64      `json:"bytes"`
	Blocks         int        `json:"blocks"`
	CodedBlocks    int        `json:"erasure_coded_blocks"`
	DegradedBlocks int        `json:"degraded_blocks"`
	MissingBlocks  int        `json:"missing_blocks"`
	BadShards      int        `json:"bad_shards"`
	CorruptFiles   []string   `json:"corrupt_files"`
	OpenFiles      []string   `json:"open_files"`
	Problems       []string   `json:"problems"`
	SafeMode       string     `json:"safe_mode,omitempty"`
	Listing        []fsckFile `json:"listing,omitempty"`
}

type fsckFile struct {
	Path   string      `json:"path"`
	Size   int64       `json:"size"`
	Blocks []fsckBlock `json:"blocks,omitempty"`
}

type fsckBlock struct {
	ID        uint64      `json:"id"`
	Layout    string      `json:"layout"`
	Length    int64       `json:"length"`
	Tolerance int32       `json:"tolerance"`
	Shards    []fsckShard `json:"shards,omitempty"`
}

type fsckShard struct {
	Column uint32 `json:"column"`
	Node   string `json:"node"`
	Rack   string `json:"rack"`
	Usable bool   `json:"usable"`
}

// fsckPrinter words fsck's findings as HDFS does.
type fsckPrinter struct {
	fsckFlags
	out     io.Writer
	bar     *cli.ProgressBar
	listing []fsckFile
}

func (p *fsckPrinter) printf(format string, args ...any) {
	p.bar.Clear()
	fmt.Fprintf(p.out, format, args...)
}

func (p *fsckPrinter) describe(b *fsck.Block) fsckBlock {
	d := fsckBlock{ID: b.Block.Id, Layout: b.Block.Layout.Value().String(), Length: b.Block.Length, Tolerance: b.Tolerance}
	for i, at := range b.Block.Shards {
		if p.locations {
			d.Shards = append(d.Shards, fsckShard{at.Column, at.Node, b.Racks[i], !at.Silent})
		}
	}
	return d
}

func (p *fsckPrinter) file(f *fsck.File) {
	path := cli.Printable(f.Path)
	switch {
	case p.json && p.files:
		listed := fsckFile{Path: f.Path, Size: f.Attr.Size}
		for _, b := range f.Blocks {
			if p.blocks {
				listed.Blocks = append(listed.Blocks, p.describe(b))
			}
		}
		p.listing = append(p.listing, listed)
	case p.json:
	case p.listCorrupt:
		for _, id := range f.Missing {
			p.printf("blk_%d\t%s\n", id, path)
		}
	default:
		p.fileText(path, f)
	}
}

func (p *fsckPrinter) fileText(path string, f *fsck.File) {
	if p.files || (p.openForWrite && f.Open) {
		verdict := " OK"
		if len(f.Missing) > 0 {
			verdict = " CORRUPT"
		}
		if f.Open {
			verdict = "OPENFORWRITE: " + verdict
		}
		p.printf("%s %d bytes, %d block(s): %s\n", path, f.Attr.Size, len(f.Blocks), verdict)
	}
	for i, b := range f.Blocks {
		if p.blocks {
			p.printf("%d. %s\n", i, p.blockText(b, slices.Contains(f.Missing, b.Block.Id)))
		}
		for _, fault := range b.Faults {
			p.printf("%s: blk_%d has a bad shard: column %d on %s: %s\n", path, b.Block.Id, fault.Column, cmp.Or(fault.Node, "no live node"), cli.Printable(fault.Err.Error()))
		}
	}
	if len(f.Missing) > 0 {
		note := ""
		if f.Awaited {
			note = " Their DataNodes have only just gone silent."
		}
		p.printf("%s: MISSING %d blocks.%s\n", path, len(f.Missing), note)
	}
}

func (p *fsckPrinter) blockText(b *fsck.Block, missing bool) string {
	d := p.describe(b)
	text := fmt.Sprintf("blk_%d len=%d %s Live_repl=%d", d.ID, d.Length, d.Layout, int(d.Tolerance)+b.Block.Layout.Value().Data)
	if missing {
		text += " MISSING!"
	}
	var places []string
	for _, s := range d.Shards {
		place := s.Node
		if p.racks {
			place = "/" + strings.TrimPrefix(cmp.Or(s.Rack, "default-rack"), "/") + "/" + place
		}
		if !s.Usable {
			place += "(unusable)"
		}
		places = append(places, fmt.Sprintf("%d:%s", s.Column, cli.Printable(place)))
	}
	if p.locations {
		text += " [" + strings.Join(places, ", ") + "]"
	}
	return text
}

func verdictOf(r *fsck.Report) string {
	if r.Healthy() {
		return "HEALTHY"
	}
	return "CORRUPT"
}

func (p *fsckPrinter) result(path string, r *fsck.Report) fsckResult {
	result := fsckResult{
		Status: verdictOf(r), Path: path, Directories: r.Directories, Files: r.Files, Bytes: r.Bytes, Blocks: r.Blocks,
		CodedBlocks: r.CodedBlocks, DegradedBlocks: r.DegradedBlocks, MissingBlocks: r.MissingBlocks, BadShards: r.BadShards,
		CorruptFiles: []string{}, OpenFiles: append([]string{}, r.Open...), Problems: append([]string{}, r.Problems...),
		SafeMode: r.SafeMode, Listing: p.listing,
	}
	for _, f := range r.Corrupt {
		result.CorruptFiles = append(result.CorruptFiles, f.Path)
	}
	return result
}

func (p *fsckPrinter) summary(path string, r *fsck.Report) {
	for _, problem := range r.Problems {
		p.printf("INCONSISTENT: %s\n", cli.Printable(problem))
	}
	if p.listCorrupt {
		p.printf("The filesystem under path '%s' has %d CORRUPT files\n", cli.Printable(path), len(r.Corrupt))
		return
	}
	p.printf("\nStatus: %s\n", verdictOf(r))
	row := func(label string, value any) { p.printf(" %-26s\t%v\n", label+":", value) }
	row("Number of data-nodes", r.DataNodes)
	row("Number of racks", r.Racks)
	row("Total dirs", r.Directories)
	row("Total symlinks", r.Symlinks)
	row("Total size", fmt.Sprintf("%d B", r.Bytes))
	row("Total files", r.Files)
	row("Open files", len(r.Open))
	row("Corrupt files", len(r.Corrupt))
	row("Total blocks (validated)", r.Blocks)
	row("Erasure-coded blocks", r.CodedBlocks)
	row("Under-replicated blocks", r.DegradedBlocks)
	row("Missing blocks", r.MissingBlocks)
	if p.verify {
		row("Bad shards", r.BadShards)
	}
	if r.SafeMode != "" {
		row("Safe mode", r.SafeMode)
	}
	p.printf("\nThe filesystem under path '%s' is %s\n", cli.Printable(path), verdictOf(r))
}
