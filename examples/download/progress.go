package main

import (
	"bytes"
	"fmt"
	"io"
	"time"
)

const width = 40

// progress counts the bytes written to it, and draws a bar with a | at each resume.
type progress struct {
	out         io.Writer
	done, total int64
	resumes     []int64
	drawn       time.Time
}

func (p *progress) Write(b []byte) (int, error) {
	p.done += int64(len(b))
	if time.Since(p.drawn) > 50*time.Millisecond {
		p.draw("")
	}
	return len(b), nil
}

func (p *progress) resumed() { p.resumes = append(p.resumes, p.done) }

func (p *progress) draw(end string) {
	p.drawn = time.Now()
	bar := ""
	if p.total > 0 {
		cells := bytes.Repeat([]byte{'='}, int(p.done*width/p.total))
		for _, at := range p.resumes {
			if i := int(at * width / p.total); i < len(cells) {
				cells[i] = '|'
			}
		}
		bar = fmt.Sprintf("[%-*s] %3d%% ", width, cells, p.done*100/p.total)
	}
	_, _ = fmt.Fprintf(p.out, "\r%s%.1f MiB, resumes: %d%s", bar, float64(p.done)/(1<<20), len(p.resumes), end)
}
