package main

import "testing"

func TestRatiosArePairedByRound(t *testing.T) {
	// The medians are equal, yet the first is ahead in four rounds of five.
	ours, theirs := sample{2, 4, 8, 16, 1}, sample{1, 2, 4, 8, 16}
	if got, want := ours.over(theirs).spread(2), "2.00 (2.00–2.00)"; got != want {
		t.Errorf("ratio = %s, want %s", got, want)
	}
	if got, want := (sample{4, 1, 3, 2}).spread(2), "2.50 (1.75–3.25)"; got != want {
		t.Errorf("spread = %s, want %s", got, want)
	}
}

func TestValuesHaveTheStatedSize(t *testing.T) {
	for _, size := range []int{smallValue, largeValue, largeRangeValue} {
		if got := len(objectValue(size)); got != size {
			t.Errorf("a value of %d bytes has %d", size, got)
		}
	}
}
