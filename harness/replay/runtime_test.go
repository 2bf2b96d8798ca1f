package main

import "testing"

func TestEditsFitTheToolchain(t *testing.T) {
	if _, err := editRuntime(); err != nil {
		t.Error(err)
	}
}
