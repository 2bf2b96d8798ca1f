package fsck

import (
	"context"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// walk visits all but directories, which it counts. It joins the parts of a file
// that came in several pages.
func (c *Checker) walk(ctx context.Context, path string, visit func(*File) error) (directories int, err error) {
	var file *File
	var named map[uint64]bool
	for request := (&wire.FsckRequest{Path: []byte(path)}); ; {
		page, err := wire.Fsck.Call(ctx, c.nameNodes, request)
		if err != nil {
			return 0, err
		}
		directories += int(page.Directories)
		health := map[uint64]*wire.BlockHealth{}
		for _, b := range page.Blocks {
			health[b.Block.Id] = b
		}
		for _, part := range page.Files {
			if file != nil && file.Path != string(part.Path) {
				if err := visit(file); err != nil {
					return 0, err
				}
				file = nil
			}
			if file == nil {
				file, named = &File{Path: string(part.Path), Attr: part.Attr, Open: part.Open}, map[uint64]bool{}
			}
			for _, id := range part.Blocks {
				if !named[id] {
					named[id], file.Blocks = true, append(file.Blocks, &Block{BlockHealth: health[id]})
				}
			}
		}
		if request.After, request.AfterOffset = page.After, page.AfterOffset; len(page.After) == 0 {
			break
		}
	}
	if file != nil {
		err = visit(file)
	}
	return directories, err
}
