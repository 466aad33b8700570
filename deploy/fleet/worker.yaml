# /etc/spoolwatch/config.yaml on the first of two workers. The second takes partitions 4 to 7.
state_dir: /var/lib/spoolwatch
alert_log: /var/log/spoolwatch/alerts.jsonl

sources:
  - {name: fleet, type: nats, partitions: [0, 1, 2, 3]}

fleet:
  servers: [tls://nats1.example.org:4222, tls://nats2.example.org:4222, tls://nats3.example.org:4222]
  user: spoolwatch
  password_file: /etc/spoolwatch/nats-password
  tls: {ca: /etc/spoolwatch/nats-ca.pem}
