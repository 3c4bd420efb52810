package health

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"html"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/pgratchet/pgratchet/report"
)

var screenshot = flag.String("screenshot", "", "save a picture of the page in this PNG `file`")

// render returns the document once the page has run for a while in a real browser.
func render(t *testing.T, s *Server, flags ...string) string {
	t.Helper()
	flags = append(flags, "--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-quic", "--no-first-run", "--user-data-dir="+t.TempDir(), "--enable-logging=stderr",
		"--window-size=1100,900", "--virtual-time-budget=30000", "--dump-dom")
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium will not start as root with it
	}
	var log strings.Builder
	cmd := exec.CommandContext(t.Context(), "chromium", append(flags, "http://"+s.Addr().String())...)
	cmd.Stderr = &log
	document, err := cmd.Output()
	if err != nil {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	if strings.Contains(log.String(), ":CONSOLE") { // a script's error, or a breach of the policy
		t.Errorf("the page wrote to the console:\n%s", &log)
	}
	return string(document)
}

func TestPage(t *testing.T) {
	const hostile = `public."</td><img src=x onerror=document.title=1><script>alert(1)</script>"`
	status := streaming()
	for i := range 4998 {
		status.Tables = append(status.Tables, report.Table{Name: fmt.Sprintf("public.t%d", i), State: "ready"})
	}
	status.Tables = append(status.Tables, report.Table{Name: hostile, State: "copying"})
	status.NotStreamed = []string{hostile}
	s := serve(t, status, nil)
	s.Observe(report.Active{})
	s.Observe(report.Committed{Changes: 1234})

	var flags []string
	if *screenshot != "" {
		flags = append(flags, "--screenshot="+*screenshot)
	}
	document := render(t, s, flags...)

	if strings.Contains(document, "<img") || strings.Count(document, "<script") != 1 {
		t.Error("a table's name became markup")
	}
	if n := len(regexp.MustCompile(`class="line" d="M[\d.,]+(L[\d.,]+){2,}"`).FindAllString(document, -1)); n < 2 {
		t.Errorf("%d plots have an unbroken line", n)
	}
	text := html.UnescapeString(document)
	for _, want := range []string{
		"<title>OK · pgratchet shop</title>", "copying 1 of 5000 tables again", "Nothing to do.",
		`<tbody id="rows"><tr><td class="">` + hostile + "</td>", // what is not ready comes first
		"4,999 of 5,000 ready", "And 4,800 more", "4.0 KiB of WAL", "1,234 changes in 1 batch", "1.0 GiB left of 1.0 GiB",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

func TestPageWithBothSidesDown(t *testing.T) {
	document := render(t, listen(t, func(context.Context) (report.Status, error) { return report.Status{}, errors.New("<b>refused</b>") }))
	for _, want := range []string{`class="failing"`, "&lt;b&gt;refused", "What to do: Check the connection string"} {
		if !strings.Contains(document, want) {
			t.Errorf("the page lacks %q:\n%s", want, document)
		}
	}
}
