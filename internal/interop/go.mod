module github.com/httpretry/httpretry/internal/interop

go 1.26.0

replace github.com/httpretry/httpretry => ../..

require (
	github.com/armon/go-socks5 v0.0.0-20160902184237-e75332964ef5
	github.com/quic-go/quic-go v0.66.0
	github.com/httpretry/httpretry v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	golang.org/x/net v0.56.0
)

require (
	github.com/hashicorp/go-cleanhttp v0.5.2 // indirect
	github.com/quic-go/qpack v0.6.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/crypto v0.54.0 // indirect
	golang.org/x/sys v0.47.0 // indirect
	golang.org/x/text v0.40.0 // indirect
)
