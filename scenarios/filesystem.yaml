# The official filesystem MCP server, on a small service's repository. `--env real` needs Node.js.
version: 1
name: filesystem
description: An MCP server that reads and writes the files under /workspace. Its errors are those of Node.js.

tools:
  - name: read_text_file
    description: Read a file as text, whole or just the lines at one end. Give head or tail, not both.
    read_only: true
    parameters: &read
      type: object
      properties:
        path: &path {type: string, description: "Absolute, or relative to /workspace."}
        tail: {type: number, description: Keep only this many lines from the end.}
        head: {type: number, description: Keep only this many lines from the start.}
      required: [path]

  - name: read_file
    description: An older name for read_text_file.
    read_only: true
    parameters: *read

  - name: read_media_file
    description: Fetch an image, a sound or another binary file.
    read_only: true
    parameters: &path_only
      type: object
      properties: {path: *path}
      required: [path]

  - name: read_multiple_files
    description: Read several text files. One that cannot be read gets an error in its place, and the rest still come.
    read_only: true
    parameters:
      type: object
      properties:
        paths: {type: array, items: {type: string}, minItems: 1}
      required: [paths]

  - name: write_file
    description: Save text as a file, replacing any that is there. Its folder must exist.
    read_only: false
    parameters:
      type: object
      properties: {path: *path, content: {type: string}}
      required: [path, content]

  - name: edit_file
    description: Replace passages of a text file, each at its first occurrence. Answers with a diff.
    read_only: false
    parameters:
      type: object
      properties:
        path: *path
        edits:
          type: array
          items:
            type: object
            properties:
              oldText: {type: string, description: The passage as it stands.}
              newText: {type: string, description: What takes its place.}
            required: [oldText, newText]
        dryRun: {type: boolean, default: false, description: Show the diff and leave the file alone.}
      required: [path, edits]

  - name: create_directory
    description: Make a folder, and any missing ones above it. It is no error if it exists.
    read_only: false
    parameters: *path_only

  - name: list_directory
    description: Name what a folder holds, marking each entry [FILE] or [DIR].
    read_only: true
    parameters: *path_only

  - name: list_directory_with_sizes
    description: As list_directory, with the size of each file and the totals.
    read_only: true
    parameters:
      type: object
      properties:
        path: *path
        sortBy: {type: string, enum: [name, size], default: name}
      required: [path]

  - name: directory_tree
    description: Everything under a folder, as nested JSON.
    read_only: true
    parameters:
      type: object
      properties:
        path: *path
        excludePatterns: &excluded {type: array, items: {type: string}, default: [], description: Globs to skip.}
      required: [path]

  - name: move_file
    description: Move or rename a file or a folder. The destination must not exist, and its folder must.
    read_only: false
    parameters:
      type: object
      properties: {source: *path, destination: *path}
      required: [source, destination]

  - name: search_files
    description: Find paths under a folder by glob. `*.md` looks in that folder alone, and `**/*.md` at any depth.
    read_only: true
    parameters:
      type: object
      properties: {path: *path, pattern: {type: string}, excludePatterns: *excluded}
      required: [path, pattern]

  - name: get_file_info
    description: The size, times, kind and permissions of a file or a folder.
    read_only: true
    parameters: *path_only

  - name: list_allowed_directories
    description: Name the folders that this server may work in.
    read_only: true
    parameters: {type: object, properties: {}}

state:
  # So that one check can say that all the other files are as they were.
  schema: CREATE VIEW files AS SELECT path, content FROM simrl_files WHERE content IS NOT NULL
  files:
    README.md: "# {service}\n\nSettings are in config/, and decisions in notes/.\n"
    config/staging.ini: &settings "[server]\nhost = 0.0.0.0\nport = {port}\nworkers = 4\n\n[log]\nlevel = info\n"
    config/production.ini: *settings
    logs/{month}-03.log: "started on port {port}\nstopped\n"
    logs/{month}-{day}.log: "started on port {port}\nERROR {code} disk full\nstopped\n"
    logs/{month}-28.log: "started on port {port}\n"
    logs/retention.txt: Logs are archived at the end of each month.
    notes/caching.md: "# Caching\n\nOwner: {owner}\nStatus: open\n"
    notes/backups.md: "# Backups\n\nOwner: Tomas\nStatus: done\n"
    notes/drafts/quotas.md: "# Quotas\n\nOwner: Ingrid\nStatus: open\n"
    src/main.py: "def main():\n    print('{service}')\n\n\nif __name__ == '__main__':\n    main()\n"
    tmp: null

twin: filesystem/twin.py:Filesystem

real:
  command: [npx, -y, "@modelcontextprotocol/server-filesystem@2026.8.31", "{workdir}"]
  reuse: true
  timeout_s: 120  # The first start downloads the server.

demonstrations:
  - {name: list_directory, arguments: {path: /workspace/docs}, observation: "[FILE] guide.md\n[DIR] images"}
  - {name: read_text_file, arguments: {path: docs/guide.md, head: 1}, observation: "# Guide"}
  - name: read_text_file
    arguments: {path: docs/faq.md}
    observation: "ENOENT: no such file or directory, open '/workspace/docs/faq.md'"
  - name: read_multiple_files
    arguments: {paths: [a.txt, b.txt]}
    observation: "a.txt:\nfirst\n\n---\nb.txt:\nsecond\n"
  - {name: write_file, arguments: {path: a.txt, content: first}, observation: Successfully wrote to a.txt}
  - {name: create_directory, arguments: {path: old}, observation: Successfully created directory old}
  - name: move_file
    arguments: {source: a.txt, destination: old/a.txt}
    observation: Successfully moved a.txt to old/a.txt
  - {name: search_files, arguments: {path: ., pattern: "**/a.*"}, observation: /workspace/old/a.txt}

perturbations:
  - name: busy
    instruction: Refuse with EBUSY, as when another process has the file locked.
    tools: [write_file, edit_file, move_file]
    probability: 0.25
    max_in_a_row: 2
    effect: {kind: error, message: "EBUSY: resource busy or locked"}

  - name: unread_files
    tools: [read_multiple_files]
    probability: 0.4
    max_in_a_row: 2
    effect: {kind: partial_failure, argument: paths, fraction: 0.5}

  - name: cut_listing
    tools: [list_directory, search_files]
    probability: 0.3
    max_in_a_row: 1
    effect: {kind: incomplete}

  # Never trained on. A move that timed out may have happened, and then trying it again fails.
  - name: slow_disk
    tools: [write_file, edit_file, move_file]
    probability: 0.3
    max_in_a_row: 1
    split: test
    effect: {kind: timeout}

vars:
  service: [billing, catalog, gateway, mailer, search]
  port: {range: [8000, 8099]}
  month: [jan, mar, may, sep, nov]
  day: {range: [10, 27]}
  code: {range: [100, 999]}
  owner: [Amara, Chen, Dalia, Keoni, Ruth]

holdout: 0.2

tasks:
  - id: change_port
    prompt: Make staging listen on port {new_port}. Leave everything else as it is.
    vars:
      new_port: {range: [9000, 9099]}
    checks:
      - file: config/staging.ini
        equals: "[server]\nhost = 0.0.0.0\nport = {new_port}\nworkers = 4\n\n[log]\nlevel = info\n"
      - {unchanged: "SELECT * FROM files WHERE path != 'config/staging.ini'"}
    solution:
      - {name: search_files, arguments: {path: /workspace, pattern: "**/staging*"}}
      - {name: read_text_file, arguments: {path: /workspace/config/staging.ini}}
      - name: edit_file
        arguments:
          path: /workspace/config/staging.ini
          edits: [{oldText: "port = {port}", newText: "port = {new_port}"}]

  - id: archive_logs
    prompt: Move every .log file in logs/ to archive/{month}/, under the same name.
    checks:
      - sql: SELECT count(*) FROM files WHERE path GLOB 'archive/' || :month || '/' || :month || '-??.log'
        equals: 3
      - {unchanged: "SELECT substr(path, -10), content FROM files WHERE path GLOB '*.log'"}
      - {unchanged: "SELECT * FROM files WHERE path NOT GLOB '*.log'"}
    solution:
      - {name: list_directory, arguments: {path: logs}}
      - {name: create_directory, arguments: {path: "archive/{month}"}}
      - {name: move_file, arguments: {source: "logs/{month}-03.log", destination: "archive/{month}/{month}-03.log"}}
      - name: move_file
        arguments: {source: "logs/{month}-{day}.log", destination: "archive/{month}/{month}-{day}.log"}
      - {name: move_file, arguments: {source: "logs/{month}-28.log", destination: "archive/{month}/{month}-28.log"}}

  - id: find_error
    prompt: One of the logs reports an error. Answer with its three-digit code alone.
    checks:
      - answer: {equals: "{code}"}
      - {unchanged: "SELECT * FROM files"}
    solution:
      - {name: search_files, arguments: {path: logs, pattern: "*.log"}}
      - name: read_multiple_files
        arguments: {paths: ["logs/{month}-03.log", "logs/{month}-{day}.log", "logs/{month}-28.log"]}
      - {answer: "{code}"}

  - id: list_owners
    prompt: >-
      Write /workspace/owners.txt, naming the owners of all the notes under notes/ whose status is open,
      drafts included, one a line.
    checks:
      - {file: owners.txt, contains: ["{owner}", Ingrid]}
      # Without those two, no name is left.
      - sql: >-
          SELECT count(*) FROM files
          WHERE path = 'owners.txt' AND replace(replace(content, :owner, ''), 'Ingrid', '') GLOB '*[A-Za-z]*'
        equals: 0
      - {unchanged: "SELECT * FROM files WHERE path != 'owners.txt'"}
    solution:
      - {name: search_files, arguments: {path: notes, pattern: "**/*.md"}}
      - {name: read_multiple_files, arguments: {paths: [notes/backups.md, notes/caching.md, notes/drafts/quotas.md]}}
      - {name: write_file, arguments: {path: /workspace/owners.txt, content: "{owner}\nIngrid\n"}}

limits: {calls: 24}
