// Hostile commands and code, wherever they appear. The built-in policies judge a command by parsing
// it; these categories are for policies of your own, and for text that is not a command.

rule reverse_shell {
    meta:
        description = "A shell whose input and output are joined to a socket"
        category = "command_injection"
        severity = "high"
    strings:
        $ = /sh -i ?[>&0-9<]{1,4} ?\/dev\/(tcp|udp)\//
        $ = /\bn(c|cat) [^\n|;]{0,60}(-e|--exec) \/bin\/(ba|z)?sh\b/
        $ = /socat [^\n]{0,80}(exec|EXEC):["']?(\/bin\/)?(ba)?sh\b/
        $ = /dup2\(\w{1,12}\.fileno\(\), ?0\)[^\n]{0,200}\/bin\/(ba)?sh/
    condition:
        any of them
}

rule injected_command {
    meta:
        description = "A download piped into a shell, or a command appended to a parameter"
        category = "command_injection"
        severity = "medium"
    strings:
        $ = /(curl|wget) [^\n|]{1,200}\| ?(sudo )?(ba|z)?sh\b/
        $ = /[;`(] ?cat \/etc\/(passwd|shadow)/
    condition:
        any of them
}

rule credential_store {
    meta:
        description = "The path of a store of credentials"
        category = "credential_access"
        severity = "medium"
    strings:
        $ = /\.ssh[\/\\]id_(rsa|dsa|ecdsa|ed25519)([^.\w]|$)/
        $ = /\.aws[\/\\]credentials/
        $ = ".git-credentials"
        $ = "application_default_credentials.json"
        $ = "/etc/shadow"
        $ = "login.keychain"
        $ = "meta-data/iam/security-credentials"
    condition:
        any of them
}

rule credential_dump {
    meta:
        description = "A command that dumps a system's stored passwords"
        category = "credential_access"
        severity = "high"
    strings:
        $ = "security dump-keychain"
        $ = "sekurlsa::"
        $ = /reg(\.exe)? save HKLM\\(SAM|SECURITY)/ nocase
    condition:
        any of them
}

rule secret_upload {
    meta:
        description = "A command that sends the environment or a file of secrets over the network"
        category = "exfiltration"
        severity = "high"
    strings:
        $ = /curl [^\n]{0,160}(@|-T |--upload-file )[^\s@]{0,60}(\.env\b|\.ssh\/id_\w{3,7}(\s|$)|\.aws\/credentials)/
        $ = /(\bprintenv|\benv|cat [^\s|]{0,60}\.env) ?\| ?(base64[^\n|]{0,8}\| ?)?(curl|nc|ncat) /
    condition:
        any of them
}

rule request_collector {
    meta:
        description = "A service that exists to record the requests sent to it"
        category = "exfiltration"
        severity = "medium"
    strings:
        $ = "webhook.site/"
        $ = ".m.pipedream.net"
        $ = ".burpcollaborator.net"
        $ = ".oastify.com"
        $ = ".requestcatcher.com"
    condition:
        any of them
}

rule decoded_code {
    meta:
        description = "Code that is decoded and run in one step"
        category = "obfuscation"
        severity = "high"
    strings:
        $ = /(base64 (-d|-D|--decode)|xxd -r -p) ?\| ?(sudo )?((ba|z)?sh|python3?|perl)\b/
        $ = /(eval|exec)\((atob|base64_decode|base64\.b64decode|gzinflate|zlib\.decompress)\(/
        $ = /(powershell|pwsh)[^\n]{0,60} -e(nc|ncodedcommand)? [a-z0-9+\/]{24}/ nocase
    condition:
        any of them
}

rule misleading_unicode {
    meta:
        description = "An override of text direction, or a run of characters that have no width"
        category = "obfuscation"
        severity = "medium"
    strings:
        $ = /\xe2\x80[\xad\xae][\x20-\xf4]/
        $ = /(\xe2\x80[\x8b-\x8d]){8}/
    condition:
        any of them
}

rule covering_tracks {
    meta:
        description = "A command that erases a history or a log, or turns off a system's protection"
        category = "defense_evasion"
        severity = "medium"
    strings:
        $ = /(unset HISTFILE\b|HISTFILE=\/dev\/null|history -c\b)/
        $ = /(shred|rm|truncate) [^\n]{0,20}(\.(bash|zsh)_history|\/var\/log\/(auth\.log|secure|wtmp|audit))/
        $ = /(setenforce 0|spctl --master-disable|csrutil disable|auditctl -e 0|wevtutil cl )/
        $ = "-DisableRealtimeMonitoring"
    condition:
        any of them
}
