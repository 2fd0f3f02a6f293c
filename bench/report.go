package main

import (
	"fmt"
	"slices"
)

// series is one contender's slices, by round.
type series []slice

func (all series) each(figure func(slice) float64) (s sample) {
	for _, one := range all {
		s = append(s, figure(one))
	}
	return s
}

// totalCPUOver compares the proxies' CPU per request over all slices. It keeps
// the rare work, such as collections and saves, that a median leaves out.
func (all series) totalCPUOver(base series) string {
	perRequest := func(all series) float64 {
		var sum slice
		for _, s := range all {
			sum.proxyCPU, sum.count = sum.proxyCPU+s.proxyCPU, sum.count+s.count
		}
		return sum.proxyMicros()
	}
	return fmt.Sprintf("%.2f", perRequest(all)/perRequest(base))
}

// sample is one figure, by round.
type sample []float64

// over pairs each round with the same round of base, which met the same noise.
func (s sample) over(base sample) sample {
	return s.pair(base, func(a, b float64) float64 { return a / b })
}

func (s sample) minus(base sample) sample {
	return s.pair(base, func(a, b float64) float64 { return a - b })
}

func (s sample) pair(base sample, combine func(a, b float64) float64) sample {
	paired := make(sample, len(s))
	for i := range s {
		paired[i] = combine(s[i], base[i])
	}
	return paired
}

func (s sample) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	at := q * float64(len(s)-1)
	low := int(at)
	high := min(low+1, len(s)-1)
	return sorted[low] + (at-float64(low))*(sorted[high]-sorted[low])
}

func (s sample) median(decimals int) string { return fmt.Sprintf("%.*f", decimals, s.quantile(0.5)) }

func (s sample) spread(decimals int) string {
	if s.quantile(0) == s.quantile(1) {
		return s.median(decimals)
	}
	return fmt.Sprintf("%s (%.*f–%.*f)", s.median(decimals), decimals, s.quantile(0.25), decimals, s.quantile(0.75))
}
