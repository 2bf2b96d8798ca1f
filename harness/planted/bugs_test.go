package main

import "testing"

func TestBugsFitTheSource(t *testing.T) {
	for _, b := range bugs {
		if _, err := b.apply("../.."); err != nil {
			t.Error(err)
		}
	}
}
