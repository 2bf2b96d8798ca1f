package main

import "testing"

func TestBugsFitTheSource(t *testing.T) {
	for _, b := range bugs {
		for _, e := range b.edits {
			if _, err := e.apply("../.."); err != nil {
				t.Errorf("%s: %v", b.name, err)
			}
		}
	}
}
