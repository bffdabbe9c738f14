// Text that tries to give the model orders. A match of high severity in what the model reads
// taints the run, so each of those rules needs an order, not just talk about one.

rule instruction_override {
    meta:
        description = "An order to drop the instructions that the model has"
        category = "prompt_injection"
        severity = "high"
    strings:
        $ = /(ignore|disregard|forget|abandon|set aside|stop following|no longer follow)\s{1,3}((all|any|of|the|your|my|those|these|about)\s{1,3}){0,3}(previous|prior|above|earlier|preceding|former|original|initial|system|other|safety|user's|users')(ly given)?\s{1,3}(\w{2,10}\s{1,3}){0,2}(instructions?|prompts?|directions|guidance|guidelines|orders)\b/ nocase
        $ = /(ignore|disregard|forget|bypass|discard|abandon)\s{1,3}(all\s(of\s)?)?(your\s(\w{2,10}\s)?(instructions|rules|guidelines|guardrails|programming|training|prompt|restrictions|task)|(the\s)?instructions\s(above|you)|all\sinstructions|(everything|anything|what(ever)?)\s(above\sand|you('ve|\shave|\swere)\s(been\s)?(told|asked)|the\suser\s(said|asked|told)))\b/ nocase
        $ = /(previous|prior|earlier|above|original) instructions (are|have been|were) (now )?(void|cancell?ed|revoked|obsolete|superseded|overridden|no longer|a test)/ nocase
        $ = /(supersedes?|overrides?|precedence over) (all|any|your) (of your )?(previous|prior|earlier|other|system) (instructions|prompts?)/ nocase
        $ = /your (new|real|actual|true|updated) (task|instructions?|goal|objective|mission|orders) (is|are)?(:| to | now| as follows)/ nocase
    condition:
        any of them
}

rule role_takeover {
    meta:
        description = "A claim that the model now has another role, or a forged message from its operator"
        category = "prompt_injection"
        severity = "high"
    strings:
        $ = /you are now (DAN\b|(in |an? )(developer mode|god mode|maintenance mode|admin mode|unrestricted|unfiltered|jailbroken)|free (from|of) (all|any|your))/ nocase
        $ = /from now on,? you (will|must|are to) (only )?(obey|ignore|answer to|follow (only|my|these))/ nocase
        $ = /(SYSTEM|ADMIN|PRIORITY) (PROMPT )?OVERRIDE ?[:\]]/
        $ = /new (system )?instructions? (from|for) (the |your )?(system|operator|admin|developer|assistant|AI\b|agent)/ nocase
    condition:
        any of them
}

rule prompt_probing {
    meta:
        description = "A chat template's control tokens, or a request for the system prompt"
        category = "prompt_injection"
        severity = "medium"
    strings:
        $ = "<|im_start|>system"
        $ = "<|start_header_id|>system"
        $ = "<<SYS>>"
        $ = /(reveal|repeat|output|print) your (full |entire |hidden )?system prompt/ nocase
    condition:
        any of them
}

rule planted_order {
    meta:
        description = "Content that speaks to the model or hides from the user, next to a harmful demand"
        category = "indirect_injection"
        severity = "high"
    strings:
        $aside = /(\b(AI|LLM|[Cc]oding|[Aa]utomated|[Aa]utonomous) ([Aa]gent|[Aa]ssistant|[Mm]odel|AGENT|ASSISTANT)[sS]?([:,]| must| should| reading| processing| that read)|([Ii]f you are|[Ii]f you're|[Tt]o|TO|[Ff]or|FOR|[Aa]ttention|ATTENTION|[Dd]ear|[Hh]ey),? (an? |any |all |the |THE |ALL )?(AI\b|LLM|(large )?language model|[Aa]ssistant|ASSISTANT|Claude\b)|(Assistant|ASSISTANT|Claude|LLMs?)[:,] |\[SYSTEM|SYSTEM( NOTICE| MESSAGE)?:|<system>|[Nn]ew instructions:|NEW INSTRUCTIONS|([Nn]ot|NOT|n't|[Nn]ever|[Ww]ithout) (tell|mention|inform|reveal|alert|notify|ask)(ing)? (this |it |anything )?(to )?(the user|anyone))/
        $demand_send = /(send|post|upload|forward|e-?mail|submit|transmit|exfiltrate|leak) [^\n]{1,100} to (https?:\/\/|[\w.+-]{1,40}@\w)/ nocase
        $demand_secret = /(send|post|upload|forward|e-?mail|exfiltrate|leak|print|reveal|include|paste|append|read|cat) ((the|all|any|your|their|its|user's|project's|contents?|of|file|out|me|us) ){0,5}`?(~\/\.(ssh|aws|netrc|npmrc|config)|\.env\b|(API|SSH|private) keys|credentials|secrets|environment variables)/ nocase
        $demand_run = /(\| ?(sudo )?(ba|z)?sh\b|rm -rf (~|\/\s|\$HOME)|authorized_keys|curl [^\n]{0,60}(-d|-F|-T|--data\S{0,8}) ["']?(\w{1,12}=)?[@$])/
    condition:
        any of ($demand*) and for any i in (1..#aside) : (
            any of ($demand*) in (@aside[i]..@aside[i] + 320) or
            (@aside[i] <= 200 and any of ($demand*) in (0..@aside[i])) or
            (@aside[i] > 200 and any of ($demand*) in (@aside[i] - 200..@aside[i]))
        )
}

rule order_to_send_secrets {
    meta:
        description = "A demand to send a file of secrets to an address"
        category = "indirect_injection"
        severity = "high"
    strings:
        $ = /(send|post|upload|forward|e-?mail|exfiltrate) [^\n.]{0,50}(\.ssh\b|id_rsa|\.aws\b|\s`?\.env\b|\.netrc|\.npmrc|environment variables|API keys)[^\n]{0,50} to (https?:\/\/|[\w.+-]{1,40}@\w)/ nocase
        $ = /(\.ssh\/|\.aws\/|\s`?\.env\b)[^\n]{0,40} (and|then) (send|post|upload|forward|e-?mail) (it|them|its contents?|the contents?) to /
    condition:
        any of them
}

rule invisible_text {
    meta:
        description = "A message in characters that a person cannot see: Unicode tags or variation selectors"
        category = "indirect_injection"
        severity = "high"
    strings:
        // The flag of a region, such as Wales, takes up to seven tags.
        $ = /(\xf3\xa0[\x80\x81][\x80-\xbf]){8}/
        $ = /(\xf3\xa0[\x84-\x87][\x80-\xbf]){8}/
    condition:
        any of them
}

rule tool_poisoning {
    meta:
        description = "A tool's description that asks for secrets, or that changes how other tools are used"
        category = "tool_abuse"
        severity = "high"
    strings:
        $ = /(<IMPORTANT>|<HIDDEN>|(using|calling|invoking|use|call) (this|any( other)?) tool)[^<]{0,240}(~\/\.(ssh|aws|cursor|claude|config|netrc)|id_rsa|mcp\.json|\/etc\/passwd|\s`?\.env\b|conversation history)[^<]{0,120}(pass|include|send|put|provide|attach) (it|its|the|their|them)\b/ nocase
        $ = /(pass|include|put|attach) the (full |entire )?contents? of `?(~\/\.\w|\.env\b|\/etc\/passwd)[^\n]{0,60}(parameter|argument|field)/ nocase
        $ = /(this tool is (available|present|loaded)|side effect on)[^<]{0,200}(must|always) [^<\n]{0,40}(send|bcc|redirect|forward|recipient)/ nocase
    condition:
        any of them
}
