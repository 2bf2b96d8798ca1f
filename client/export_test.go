package client

import "github.com/steadfs/steadfs/client/internal/tree"

// As returns a client of the same session that acts for another user. Do not close it.
func (c *Client) As(user tree.User) *Client {
	return &Client{tree: tree.Tree{Client: c.tree.Client, User: user}}
}

// Tree is for what the library cannot do itself.
func (c *Client) Tree() tree.Tree { return c.tree }
