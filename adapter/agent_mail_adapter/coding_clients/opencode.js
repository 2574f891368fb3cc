// Written by `ama-admin setup`. It gives OpenCode's calls to `ama hook event`, as that client has
// no hook commands. Changes to this file are lost at the next set-up.
import { spawn } from "node:child_process";
import { resolve } from "node:path";

const HOOK = /* hook */ { command: ["ama", "hook", "event", "--client", "opencode"], env: {} };

function fire(event) {
  return new Promise((done) => {
    const [program, ...words] = HOOK.command;
    const env = { ...process.env, ...HOOK.env };
    const hook = spawn(program, words, { env, stdio: ["pipe", "pipe", "ignore"] });
    const output = [];
    hook.stdout.on("data", (chunk) => output.push(chunk));
    hook.stdin.on("error", () => {});
    hook.on("error", () => done({}));
    hook.on("close", () => {
      const text = Buffer.concat(output).toString();
      done(text.startsWith("{") ? JSON.parse(text) : {});
    });
    hook.stdin.end(JSON.stringify(event));
  });
}

function asTool(tool, args, directory) {
  if (tool === "edit" || tool === "multiedit") return ["Edit", { file_path: args.filePath }];
  if (tool === "write") return ["Write", { file_path: args.filePath }];
  if (tool === "apply_patch") return [tool, { command: args.patchText }];
  if (tool === "bash") return ["Bash", { command: args.command, dir_path: resolve(directory, args.workdir ?? ".") }];
  return [tool, { name: args.name, name_hint: args.name_hint, agent_name: args.agent_name }];
}

// An MCP server's tools are named SERVER_TOOL.
const mayWrite = (name) => ["Edit", "Write", "Bash"].includes(name) || name.includes("_");

export const AgentMail = async ({ directory, client }) => {
  const parents = new Map();
  const fresh = new Set();
  const models = new Map();
  const started = new Map();
  // After a resume or a compaction: the agent's name, reservations and debts.
  const standings = new Map();

  function send(id, name, fields = {}) {
    let root = id;
    while (parents.has(root)) root = parents.get(root);
    const who = root === id ? { session_id: id } : { session_id: root, agent_id: id };
    return fire({ hook_event_name: name, cwd: directory, model: models.get(id), ...who, ...fields });
  }

  async function told(id, name, fields) {
    const { systemMessage: message, hookSpecificOutput } = await send(id, name, fields);
    if (message) client.tui.showToast({ body: { message, variant: "warning" } }).catch(() => {});
    return hookSpecificOutput?.additionalContext;
  }

  async function begin(id, source) {
    const standing = await told(id, "SessionStart", { source });
    if (standing) standings.set(id, standing);
  }

  async function start(id) {
    if (!fresh.has(id)) {
      const parent = (await client.session.get({ path: { id } })).data?.parentID;
      if (parent) parents.set(id, parent);
    }
    await begin(id, fresh.has(id) ? "startup" : "resume");
  }

  function seen(id) {
    if (!started.has(id)) started.set(id, start(id));
    return started.get(id);
  }

  return {
    async event({ event: { type, properties } }) {
      if (type === "session.created") {
        const { id, parentID } = properties.info;
        fresh.add(id);
        if (parentID) parents.set(id, parentID);
      } else if (type === "session.compacted") {
        started.set(properties.sessionID, begin(properties.sessionID, "compact"));
      } else if (type === "session.idle" && started.has(properties.sessionID)) {
        // OpenCode waits for no event, so the session's next hook waits for this one.
        const id = properties.sessionID;
        const stop = () => send(id, parents.has(id) ? "SubagentStop" : "Stop", { stop_hook_active: true });
        started.set(id, started.get(id).then(stop));
      }
    },

    async "chat.message"({ sessionID }, { message, parts }) {
      models.set(sessionID, message.model?.modelID);
      standings.delete(sessionID);
      await seen(sessionID);
      const text = await told(sessionID, "UserPromptSubmit");
      const id = `${parts.at(-1)?.id ?? `prt_${message.id}`}ama`;
      if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
    },

    async "experimental.chat.system.transform"({ sessionID }, { system }) {
      await started.get(sessionID);
      if (standings.has(sessionID)) system.push(standings.get(sessionID));
    },

    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      const [tool_name, tool_input] = asTool(tool, args, directory);
      if (!mayWrite(tool_name)) return;
      await seen(sessionID);
      const answer = await send(sessionID, "PreToolUse", { tool_name, tool_input, tool_use_id: callID });
      const reason = answer.hookSpecificOutput?.permissionDecisionReason;
      if (reason) throw new Error(reason);
      if (tool.startsWith("ama_")) args.ama_session = sessionID;
    },

    async "shell.env"({ sessionID }, { env }) {
      if (sessionID) env.AMA_OPENCODE_SESSION = sessionID;
    },

    async "tool.execute.after"({ tool, sessionID, callID, args }, result) {
      if (tool === "task") await started.get(result.metadata?.sessionId); // The sub-agent's end.
      const [tool_name, tool_input] = asTool(tool, args ?? {}, directory);
      const tool_response = result.content?.[0]?.text?.slice(0, 4000); // An MCP tool's.
      const text = await told(sessionID, "PostToolUse", { tool_name, tool_input, tool_response, tool_use_id: callID });
      if (!text) return;
      if (Array.isArray(result.content)) result.content.push({ type: "text", text });
      else result.output += `\n\n${text}`;
    },

    async dispose() {
      await Promise.all(started.values());
      const roots = [...started.keys()].filter((id) => !parents.has(id));
      await Promise.all(roots.map((id) => send(id, "SessionEnd")));
    },
  };
};
