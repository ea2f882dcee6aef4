// Written by `callwall hook install opencode`. It passes opencode's events to the hook, and throws if there is no answer.
import { execFile } from "node:child_process"

const settings = {}

function ask(payload) {
  const [program, ...words] = settings.command
  return new Promise((resolve, reject) => {
    const options = { timeout: settings.timeout * 1000, maxBuffer: Infinity, windowsHide: true }
    const hook = execFile(program, words, options, (error, output, said) => {
      if (error) reject(new Error(said || "callwall blocked this call: its hook could not run. Tell the user."))
      else resolve(output)
    })
    hook.stdin.on("error", () => {})
    hook.stdin.end(JSON.stringify(payload))
  }).then((output) => {
    const answer = JSON.parse(output)
    if (answer.deny) throw new Error(answer.deny)
    return answer
  })
}

export const Callwall = async ({ directory }) => {
  const parents = new Map() // a sub-agent works in the run of the session that started it
  const run = (id) => (parents.has(id) ? run(parents.get(id)) : id)
  const about = (event, input) => ({ hook_event_name: event, session_id: run(input.sessionID), cwd: directory })
  const call = (input, args) => ({ tool_name: input.tool, tool_input: args ?? {}, tool_use_id: input.callID })
  return {
    event: async ({ event }) => {
      const session = event.type.startsWith("session.") && event.properties.info
      if (session?.parentID) parents.set(session.id, session.parentID)
    },
    "chat.message": async (input, { parts }) => {
      const prompt = parts.filter((part) => part.type === "text" && !part.synthetic).map((part) => part.text).join("\n")
      const agent_id = parents.has(input.sessionID) ? input.sessionID : undefined
      if (prompt) await ask({ ...about("UserPromptSubmit", input), prompt, agent_id })
    },
    "tool.execute.before": async (input, { args }) => {
      const answer = await ask({ ...about("PreToolUse", input), ...call(input, args) })
      if (answer.arguments) Object.assign(args, answer.arguments)
    },
    "tool.execute.after": async (input, output) => {
      if (!output) return
      const field = "content" in output ? "content" : "output" // an MCP tool's result has the first
      const answer = await ask({ ...about("PostToolUse", input), ...call(input, input.args), tool_response: output[field] })
      if ("result" in answer) {
        output[field] = answer.result
        delete output.structuredContent
      }
    },
  }
}
