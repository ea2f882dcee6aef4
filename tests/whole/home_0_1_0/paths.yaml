name: paths
rules:
  - {label: live settings, tool: write_file, when: {arguments.path: {path_in: [/srv/app/live]}}, verdict: pending_approval}
